// A replay shows one turn of its two episodes at a time, and can play through them.
window.envlabReplay = (() => {
  const TURN_MILLISECONDS = 3000;

  function showTurn(replay, wanted) {
    const turns = replay.querySelectorAll("[data-turn]");
    replay.turn = Math.max(0, Math.min(wanted, turns.length - 1));
    turns.forEach((turn, index) => turn.classList.toggle("current", index === replay.turn));
    for (const pip of replay.querySelectorAll("[data-jump]")) {
      pip.classList.toggle("current", Number(pip.dataset.jump) === replay.turn);
    }
    // What is below the replay stays in place when a shorter turn follows.
    replay.style.minHeight = `${replay.offsetHeight}px`;
  }

  function showWhole(replay, isWhole) {
    replay.classList.toggle("whole", isWhole);
    replay.style.minHeight = "";
    replay.querySelector("[data-all]")?.setAttribute("aria-pressed", isWhole);
  }

  function pause(replay) {
    clearTimeout(replay.timer);
    replay.timer = null;
    replay.querySelector("[data-play]")?.replaceChildren("Play");
  }

  // Plays to the last turn, and then rests on the one that best shows the difference.
  function playFrom(replay, turn) {
    const isOver = turn >= replay.querySelectorAll("[data-turn]").length;
    pause(replay);
    showTurn(replay, isOver ? Number(replay.dataset.opening) : turn);
    if (!isOver && replay.isConnected) {
      replay.querySelector("[data-play]").replaceChildren("Pause");
      replay.timer = setTimeout(playFrom, TURN_MILLISECONDS, replay, turn + 1);
    }
  }

  // Any click in a replay pauses it, since the reader has found something to look at.
  function onClick(replay, target) {
    const wasPlaying = Boolean(replay.timer);
    const {move, jump, play, all} = target.dataset;
    pause(replay);
    if (all !== undefined) {
      showWhole(replay, !replay.classList.contains("whole"));
    } else if (play !== undefined && !wasPlaying) {
      showWhole(replay, false);
      playFrom(replay, 0);
    } else if (move || jump) {
      showWhole(replay, false);
      showTurn(replay, move ? replay.turn + Number(move) : Number(jump));
    }
  }

  function start(replay) {
    replay.onclick = ({target}) => onClick(replay, target);
    const mayMove = !matchMedia("(prefers-reduced-motion: reduce)").matches;
    if (mayMove && replay.querySelector("[data-play]")) {
      playFrom(replay, 0);
    } else {
      showTurn(replay, Number(replay.dataset.opening));
    }
  }

  return {start};
})();
