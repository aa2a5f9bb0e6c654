"use strict";
// Without this script a page still reads from top to bottom, with every step open.

const all = (root, selector) => [...root.querySelectorAll(selector)];
const keyOf = (part) => part.dataset.state ?? part.dataset.edge;
const PARTS = "[data-state], [data-edge]";

function light(root, keys) {
  for (const arrow of all(root, "g.edge")) arrow.classList.remove("lit");
  for (const part of all(root, PARTS)) {
    const lit = keys.includes(keyOf(part));
    part.classList.toggle("lit", lit);
    if (lit) part.closest("g.edge")?.classList.add("lit");
  }
}

function makeInspector(root) {
  const panel = root.querySelector("aside");
  const select = (part) => {
    light(root, [keyOf(part)]);
    panel.querySelector(".hint").hidden = true;
    for (const each of all(panel, "[data-example]")) {
      each.hidden = each.dataset.example !== keyOf(part);
    }
    panel.scrollIntoView({ block: "nearest" });
  };
  for (const part of all(root, "svg :is(" + PARTS + ")")) {
    part.setAttribute("tabindex", "0");
    part.setAttribute("role", "button");
  }
  root.addEventListener("click", ({ target }) => {
    const part = target.closest(PARTS) ?? target.closest("g.edge")?.querySelector(PARTS);
    if (part) select(part);
  });
  root.addEventListener("keydown", (event) => {
    if (["Enter", " "].includes(event.key) && event.target.matches("svg [role=button]")) {
      event.preventDefault();
      select(event.target);
    }
  });
}

function makeStepper(root) {
  const steps = all(root, ":scope > ol > li");
  const figure = root.closest(".following")?.querySelector("figure");
  const story = root.closest("details");
  const failing = steps.findIndex((step) => step.matches(".failing"));
  let current = failing < 0 ? steps.length - 1 : failing;

  const show = (wanted) => {
    current = Math.min(Math.max(wanted, 0), steps.length - 1);
    steps.forEach((step, position) => {
      step.classList.toggle("current", position === current);
      step.querySelector(".step").setAttribute("aria-expanded", position === current);
    });
    root.querySelector("output").value = `Step ${current + 1} of ${steps.length}`;
    if (figure && story.open) light(figure, steps[current].dataset.parts.split(" "));
  };

  root.classList.add("live");
  root.querySelector(".controls").hidden = false;
  for (const button of all(root, "[data-move]")) {
    button.addEventListener("click", () => show(current + Number(button.dataset.move)));
  }
  steps.forEach((step, position) => {
    step.querySelector(".step").addEventListener("click", () => show(position));
  });
  root.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (move) show(current + move);
  });
  story.addEventListener("toggle", () => show(current));
  show(current);
}

all(document, ".inspecting").forEach(makeInspector);
all(document, ".stepper").reverse().forEach(makeStepper); // the first has the last word

let folded = [];
addEventListener("beforeprint", () => {
  folded = all(document, "details.story.failing:not([open])");
  for (const story of folded) story.open = true;
});
addEventListener("afterprint", () => folded.forEach((story) => (story.open = false)));
