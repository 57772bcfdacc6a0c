"use strict";
// Every figure is already on the page as text; this only chooses which to show.
const views = [...document.querySelectorAll(".view")];
const tabs = [...document.querySelectorAll(".tabs button")];

for (const view of views) {
  const slider = view.querySelector("input");
  const points = [...view.querySelectorAll(".point")];
  const marker = view.querySelector(".marker");
  const show = () => {
    const current = points[slider.valueAsNumber];
    for (const point of points) point.hidden = point !== current;
    marker.setAttribute("cx", current.dataset.x);
    marker.setAttribute("cy", current.dataset.y);
    marker.setAttribute("r", 10);
    slider.setAttribute("aria-valuetext", current.querySelector("h4").textContent);
  };
  for (const button of view.querySelectorAll(".copy")) button.addEventListener("click", () => copy(button));
  slider.addEventListener("input", show);
  view.querySelector(".slider").hidden = false;
  show();
}

async function copy(button) {
  const command = button.previousElementSibling;
  getSelection().selectAllChildren(command);
  const written = await navigator.clipboard?.writeText(command.textContent).then(() => true, () => false);
  button.nextElementSibling.textContent = written ? "Copied." : "Selected; press Ctrl+C.";
}

function select(chosen) {
  for (const tab of tabs) tab.setAttribute("aria-pressed", tab === chosen);
  for (const view of views) view.classList.toggle("away", view.id !== chosen.dataset.view);
}

function unfold(open) {
  for (const details of document.querySelectorAll("details")) details.open = open;
}

if (tabs.length) {
  for (const tab of tabs) tab.addEventListener("click", () => select(tab));
  tabs[0].parentElement.hidden = false;
  select(tabs[0]);
  unfold(false);
  addEventListener("beforeprint", () => unfold(true));
  addEventListener("afterprint", () => unfold(false));
}
