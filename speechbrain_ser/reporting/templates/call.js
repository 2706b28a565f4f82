const player = document.querySelector("audio");
const followCheckbox = document.querySelector("#follow");
const lines = [...document.querySelectorAll(".line")];
const segments = lines.map((line) => ({ line, start: Number(line.dataset.start), stop: Number(line.dataset.stop) }));
const playheads = document.querySelectorAll(".now");
const SEEK_TOLERANCE_SECONDS = 0.01; // a seek may end slightly before the requested time
let tabStop = lines[0];
let current; // the last line that started before the playback position
let playingLines = [];
let hasSeeked = false;
let pinnedHeight = 0;

// Pin the player and the timeline while they fit in 40% of the viewport. Lines scroll into view below them.
function pinBars() {
  let top = 0;
  pinnedHeight = 0;
  for (const bar of document.querySelectorAll(".bar")) {
    bar.style.top = `${top}px`;
    top += bar.offsetHeight;
    const isPinned = top < 0.4 * innerHeight;
    bar.classList.toggle("pinned", isPinned);
    if (isPinned) pinnedHeight = top;
  }
  document.body.style.setProperty("--pinned-height", `${pinnedHeight}px`);
}
addEventListener("resize", pinBars);
pinBars();

function isInView(line) {
  const { top, bottom } = line.getBoundingClientRect();
  return bottom > pinnedHeight && top < innerHeight;
}

// Roving tabindex: the transcript is one tab stop, so the player is always a few key presses away.
function setTabStop(line) {
  tabStop.tabIndex = -1;
  tabStop = line;
  tabStop.tabIndex = 0;
}

function focusLine(line) {
  setTabStop(line);
  line.focus({ preventScroll: true });
  line.scrollIntoView({ block: "nearest" });
}

function playFromTime(seconds) {
  player.currentTime = seconds;
  player.play().catch(() => {}); // a pause may interrupt it, and a missing file has its own message
}

function playLine(line) {
  playFromTime(Number(line.dataset.start));
  line.scrollIntoView({ block: "nearest" });
}

// Scroll to `line`, unless the user has scrolled or moved the focus away from `current` and has not seeked since.
function followPlayback(line) {
  const focusedLine = document.querySelector(".line:focus-visible");
  const isFollowing = current && isInView(current) && (!focusedLine || focusedLine === current);
  if (!followCheckbox.checked || !(hasSeeked || isFollowing)) return;
  if (focusedLine) return focusLine(line);
  setTabStop(line);
  line.scrollIntoView({ block: "nearest" });
}

player.onplay = player.onseeking = () => (hasSeeked = true);
player.ontimeupdate = () => {
  const position = player.currentTime + SEEK_TOLERANCE_SECONDS;
  const latestLine = segments.findLast(({ start }) => start <= position)?.line;
  if (latestLine && (latestLine !== current || hasSeeked)) {
    followPlayback(latestLine);
    current = latestLine;
    hasSeeked = false;
  }
  const activeLines = segments.filter(({ start, stop }) => start <= position && position < stop).map(({ line }) => line);
  for (const line of [...playingLines, ...activeLines]) {
    const isPlaying = activeLines.includes(line);
    line.classList.toggle("playing", isPlaying);
    line.ariaCurrent = isPlaying ? "true" : null;
  }
  playingLines = activeLines;
  for (const playhead of playheads) playhead.style.transform = `translateX(${(100 * position) / callDuration}%)`;
};
player.onerror = () => (document.querySelector("#silent").hidden = false);
if (player.error) player.onerror();

document.addEventListener("click", ({ target, offsetX }) => {
  const line = target.closest(".line");
  if (line) {
    setTabStop(line);
    if (playingLines.includes(line) && !player.paused) player.pause();
    else playLine(line);
  } else if (target.dataset.line) {
    playLine(lines[target.dataset.line]);
  } else if (target.matches(".lane")) {
    playFromTime((callDuration * offsetX) / target.clientWidth);
  } else if (target.closest("#to-peak")) {
    focusLine(document.querySelector(".peak").closest(".line"));
    playLine(tabStop);
  } else if (target.matches("#to-alert")) {
    const alerts = segments.filter(({ line }) => "alert" in line.dataset);
    const nextAlert = alerts.find(({ start }) => start > player.currentTime + SEEK_TOLERANCE_SECONDS) ?? alerts[0];
    if (!pinnedHeight) focusLine(nextAlert.line); // the button is about to scroll away
    playLine(nextAlert.line);
  }
});

document.addEventListener("keydown", (event) => {
  const index = lines.indexOf(event.target);
  const indexByKey = { ArrowDown: index + 1, ArrowUp: index - 1, Home: 0, End: lines.length - 1 };
  const line = lines[indexByKey[event.key]];
  if (index < 0 || !line) return;
  event.preventDefault();
  focusLine(line);
});

// The index page links to a line with a URL fragment.
const linkedLine = lines.find((line) => `#${line.id}` === location.hash);
if (linkedLine) {
  focusLine(linkedLine);
  player.currentTime = Number(linkedLine.dataset.start);
  player.ontimeupdate();
}
