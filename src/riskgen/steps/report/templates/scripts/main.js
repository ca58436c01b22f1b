// Starts the page's parts, and has them follow the address.
import { announce, onChange } from "address";
import { showGallery } from "gallery";
import "review";
import "saving";
import { showModel, showPlace } from "sections";
import "strips";
import { showViewer } from "viewer";

[showModel, showGallery, showViewer, showPlace].forEach(onChange);
announce();
