// The viewer's pictures: the image and, if it was altered, its source, the difference and Grad-CAM.
import { showPicture } from "catalogue";
import { byId, element, fromTemplate } from "dom";

function panel(caption, picture, heat) {
  const figure = fromTemplate("panel");
  const img = figure.querySelector("img");
  figure.querySelector("figcaption").textContent = caption;
  img.alt = caption || "The image";
  if (heat) img.addEventListener("load", () => img.after(overlay(heat, img)));
  showPicture(img, picture);
  return figure;
}

// A map is its width, then its rows. It is stretched to the picture's shape.
function overlay(heat, { naturalWidth, naturalHeight }) {
  const [width, ...levels] = Uint8Array.from(atob(heat), (letter) => letter.charCodeAt(0));
  const colours = levels.flatMap((level) => [Math.min(255, 2 * level), Math.max(0, 2 * level - 280), 40, 150]);
  const map = element("canvas", { width, height: levels.length / width });
  map.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(colours), width), 0, 0);
  const canvas = element("canvas", { width: naturalWidth, height: naturalHeight });
  canvas.getContext("2d").drawImage(map, 0, 0, naturalWidth, naturalHeight);
  return canvas;
}

export function showPanels(image) {
  const { names, model } = image.set;
  const [before, after] = [names[image.source_answer], names[image.answer]];
  const panels = image.source
    ? [
        [`Source: ${model} says ${before}`, image.source],
        [`Altered: ${model} says ${after}`, image.picture],
        ["The difference, at full contrast", image.difference],
        image.source_heat && [`Grad-CAM: where it saw ${before} in the source`, image.source, image.source_heat],
        image.heat && [`Grad-CAM: where it sees ${after}`, image.picture, image.heat],
      ]
    : [["", image.picture]];
  byId("panels").replaceChildren(...panels.filter(Boolean).map((each) => panel(...each)));
  byId("no-heat").hidden = !image.source || Boolean(image.heat);
}
