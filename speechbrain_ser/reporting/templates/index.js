// Only one page of rows is laid out at a time, so thousands of calls render quickly.
const searchInput = document.querySelector("input");
const statusLabel = document.querySelector("[role=status]");
const [previousButton, nextButton] = document.querySelectorAll("[data-step]");
const calls = [...document.querySelectorAll("tbody th a")].map((link) => ({
  link,
  row: link.closest("tr"),
  name: link.textContent,
}));
let matchingCalls = calls;
let visibleCalls = calls.slice(0, PAGE_SIZE);
let pageOffset = 0;

function showPage(offset) {
  for (const { row } of visibleCalls) row.hidden = true;
  pageOffset = offset;
  visibleCalls = matchingCalls.slice(offset, offset + PAGE_SIZE);
  for (const { row } of visibleCalls) row.hidden = false;
  statusLabel.textContent = visibleCalls.length
    ? `${offset + 1} to ${offset + visibleCalls.length} of ${matchingCalls.length}`
    : "No call has that name";
  // The `disabled` attribute would remove the focus from the button.
  previousButton.ariaDisabled = offset === 0;
  nextButton.ariaDisabled = offset + PAGE_SIZE >= matchingCalls.length;
}

function filterCalls() {
  const query = searchInput.value.trim().toLowerCase();
  matchingCalls = calls.filter(({ name }) => name.toLowerCase().includes(query));
  showPage(0);
}
searchInput.oninput = filterCalls;

for (const button of [previousButton, nextButton]) {
  button.onclick = () => {
    if (button.ariaDisabled === "true") return;
    showPage(pageOffset + PAGE_SIZE * button.dataset.step);
    visibleCalls[0].link.focus();
  };
}

// Store the opened call in the URL fragment, so that navigating back focuses its row.
document.querySelector("tbody").onclick = ({ target }) => {
  const call = visibleCalls.find(({ row }) => row === target.closest("a")?.closest("tr"));
  if (call) history.replaceState(null, "", `#${encodeURIComponent(call.name)}`);
};
onpageshow = () => {
  filterCalls();
  const index = matchingCalls.findIndex(({ name }) => `#${name}` === decodeURIComponent(location.hash));
  if (index < 0) return;
  showPage(index - (index % PAGE_SIZE));
  matchingCalls[index].link.focus();
};
