// The rows of examples in the report, filled as they come into sight.
import { openImage, parse } from "address";
import { cardOf } from "cards";
import { select } from "filters";

function fill(strip) {
  const { filters } = parse(strip.dataset.images);
  const images = select(filters).images.slice(0, Number(strip.dataset.most));
  strip.append(...images.map((image) => cardOf(image, () => openImage(filters, image))));
  strip.hidden = !images.length;
}

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      fill(target);
    }
  },
  { rootMargin: "300px" },
);
document.querySelectorAll(".strip").forEach((strip) => watcher.observe(strip));
