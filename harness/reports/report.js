// Show one step at a time. Without this script the page shows them all, in order.
const panels = [...document.querySelectorAll("article")];
const links = [...document.querySelectorAll("nav a")];
let current = 0;

function show(index) {
  current = Math.max(0, Math.min(panels.length - 1, index));
  panels.forEach((panel, at) => (panel.hidden = at !== current));
  links.forEach((link, at) => link.setAttribute("aria-current", at === current ? "step" : "false"));
}

links.forEach((link, at) =>
  link.addEventListener("click", (event) => {
    event.preventDefault();
    show(at);
  }),
);

document.addEventListener("keydown", (event) => {
  const moves = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: panels.length };
  if (event.key in moves && !(event.altKey || event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    show(moves[event.key]);
  }
});

const linked = panels.findIndex((panel) => `#${panel.id}` === location.hash);
show(linked < 0 ? panels.length : linked);
