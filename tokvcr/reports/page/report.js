"use strict";

const filter = document.getElementById("filter");
const failuresOnly = document.getElementById("failures");
const initialRowCount = Number(document.body.dataset.initialRowCount);
const pageSize = 500;
const collator = new Intl.Collator("en", { numeric: true });
const formatNumber = (number) => number.toLocaleString("en");

const lists = [...document.querySelectorAll("section")].map((section) => {
  const moreButton = Object.assign(document.createElement("button"), { type: "button", className: "show-more" });
  const items = [...section.querySelectorAll("[data-item]")].map((element) => ({ element }));
  const list = { section, moreButton, items, limit: initialRowCount };
  section.querySelector(".card").after(moreButton);
  moreButton.addEventListener("click", () => {
    const firstNewRow = list.matching[list.limit].element;
    list.limit += pageSize;
    updateVisibility();
    // The button has moved or is hidden, so move the focus to the first new row.
    firstNewRow.tabIndex = -1;
    firstNewRow.focus();
  });
  for (const header of section.querySelectorAll("thead th")) {
    header.addEventListener("click", () => sortRows(list, header));
  }
  return list;
});

function getSearchText(item) {
  return (item.text ??= [...item.element.children].map((part) => part.textContent).join(" ").toLowerCase());
}

function updateVisibility() {
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  const isFiltered = words.length > 0 || failuresOnly.checked;
  const isMatch = (item) =>
    (!failuresOnly.checked || item.element.classList.contains("red")) &&
    words.every((word) => getSearchText(item).includes(word));
  let matchCount = 0;
  for (const list of lists) {
    list.matching = list.items.filter(isMatch);
    const visibleItems = new Set(list.matching.slice(0, list.limit));
    for (const item of list.items) {
      if (item.element.hidden === visibleItems.has(item)) item.element.hidden = !visibleItems.has(item);
    }
    const hiddenCount = list.matching.length - visibleItems.size;
    list.moreButton.hidden = hiddenCount === 0;
    list.moreButton.textContent = `Show ${formatNumber(Math.min(hiddenCount, pageSize))} more (${formatNumber(hiddenCount)} hidden)`;
    list.section.hidden = visibleItems.size === 0;
    if (words.length > 0) list.section.querySelector(".affected")?.toggleAttribute("open", true);
    // The footer totals all rows, so hide it while the filter excludes any.
    list.section.querySelector("tfoot")?.toggleAttribute("hidden", list.matching.length < list.items.length);
    matchCount += list.matching.length;
  }
  document.getElementById("matches").value = isFiltered ? `${formatNumber(matchCount)} matching` : "";
}

function sortRows(list, header) {
  const numeric = header.classList.contains("number");
  const descending = header.hasAttribute("aria-sort") ? header.getAttribute("aria-sort") === "ascending" : numeric;
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const column = header.cellIndex;
  for (const item of list.items) {
    const text = item.element.cells[column].firstChild?.textContent ?? "";
    item.value = numeric ? parseFloat(text.replace(/[$,]/g, "")) : text;
    item.blank = item.value === "" || Number.isNaN(item.value);
  }
  const compareValues = numeric ? (a, b) => a - b || 0 : collator.compare;
  list.items.sort((a, b) => a.blank - b.blank || (descending ? -1 : 1) * compareValues(a.value, b.value));

  const body = list.section.querySelector("tbody");
  body.replaceChildren();
  for (const item of list.items) body.append(item.element);
  updateVisibility();
}

filter.addEventListener("input", updateVisibility);
failuresOnly.addEventListener("change", updateVisibility);
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== filter && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    filter.focus();
  }
});
updateVisibility();
