// One episode, from the events of its record's last attempt.

function lastAttempt(lines) {
  const events = lines.flatMap((line) => {
    try {
      const event = JSON.parse(line);
      return typeof event?.event === "string" ? [event] : [];
    } catch {
      return []; // torn by a crash
    }
  });
  const start = events.findLastIndex((one) => one.event === "start");
  return { events: events.slice(start), attempts: events.filter((one) => one.event === "start").length };
}

function episodeView(content, file) {
  const { events, attempts } = lastAttempt(content.split(/\r\n?|\n/));
  const end = events.find((one) => one.event === "end") ?? { reason: "It was interrupted." };
  const cautions = events.map((one) => (one.event === "warning" ? one.message : one.event === "unscored" && one.reason));
  const about = [file, isNumber(end.seconds) && `${number(end.seconds, 3)} s`, attempts > 1 && `attempt ${attempts}`];
  return [
    el("p.soft", about.filter(Boolean).join(" · ")),
    bullets([...new Set([end.reason, ...cautions])].filter(Boolean), "ul.cautions"),
    [verdicts, designs, models, transcript].map((part) => guarded(() => part(events))),
    fold("Config and versions", () => json(events[0])),
    fold("The whole record", () => el("pre.words", content)),
  ];
}

/** A goal or an agent of the user's own may put anything in a record. */
function guarded(draw) {
  try {
    return draw();
  } catch {
    return el("p.soft", "A part of this record has an unknown form. The whole record is below.");
  }
}

const checkpointsOf = (events) => events.filter((one) => one.event === "checkpoint");
const code = (source) => source && el("code", text(source));

function verdicts(events) {
  const details = checkpointsOf(events).at(-1)?.details;
  if (!details || !Object.keys(details).length) return null;
  const renamed = Object.entries(details.names ?? {}).filter(([shown, real]) => shown !== real);
  const quoted = (verdict) => listOf(verdict.evidence).map((quote) => el("p", `“${text(quote)}”`));
  const judged = (stage) => (verdict) => el(verdict.fault ? "div.check.fault" : "div.check",
    el("strong", `${stage}, by ${text(verdict.judge)} (a model): ${text(verdict.value ?? "unreadable")}`),
    verdict.fault && el("p", `Unusable: ${text(verdict.fault)}.`), quoted(verdict), el("p", text(verdict.reasoning)));
  const stages = Object.entries(details.stages ?? {});
  return [
    el("h4", stages.length ? "Verdicts, before any audit" : "Verdict"),
    facts({
      verdict: details.verdict, why: details.reason, answer: code(details.formula), truth: code(details.truth),
      names: renamed.map((pair) => pair.join(" is ")).join(", "), counterexample: details.counterexample,
      ...Object.fromEntries(stages.map(([stage, cell]) => [`${stage}, in code`, cell.checked])),
    }),
    table([
      ["after", "number", (one) => text(one.experiments)],
      ["hypothesis", "label", (one) => code(one.formula)],
      ["verdict", "label", (one) => text(one.verdict)],
    ], listOf(details.hypotheses)),
    listOf(details.problems).map((one) => [
      el("p", el("strong", `${text(one.problem_id)}: ${text(one.verdict)}.`), ` ${one.detail ?? ""}`),
      one.generated_code && program(text(one.generated_code).replace(/^`+python\n|\n`+\s*$/g, "")),
    ]),
    el("div.panels", stages.map(([stage, cell]) => listOf(cell.verdicts).map(judged(stage)))),
    fold("All its scores", () => json(details)),
  ];
}

function models(events) {
  const fitted = checkpointsOf(events).filter((one) => one.notes?.model);
  const stored = listOf(events.find((one) => one.event === "original")?.programs).flat().filter(Boolean);
  if (!fitted.length && !stored.length) return null;
  const folds = fitted.map((one) => fold(`After ${text(one.step)} experiments: ${text(one.notes.model.summary)}`, () => guarded(() => model(one.notes))));
  if (folds.length) folds.at(-1).open = true;
  return [el("h4", "Programs and criticism"), folds, stored.map((source, place) => fold(`Stored program ${place + 1}`, () => program(source)))];
}

function model(notes) {
  const { source, elpd_loo, elpd_se, findings, cautions, details } = notes.model;
  const error = isNumber(elpd_se) ? ` ± ${number(elpd_se, 2)}` : "";
  const pool = [["weight", "number", (one) => number(one.weight, 2)], ["model in the pool", "label", (one) => text(one.summary)]];
  return [
    source && program(source),
    facts({
      "elpd (LOO)": isNumber(elpd_loo) && number(elpd_loo) + error,
      criticism: bullets(listOf(findings)) || (isNumber(elpd_loo) && findings && "No fault is on record."),
      cautions: bullets(listOf(cautions)),
    }),
    table(pool, listOf(notes.pool)),
    details && fold("Details", () => json(details)),
  ];
}

/** Neighbours that belong together: experiments, or calls with one purpose. */
function runsOf(events) {
  const kind = (one) => (one.event === "lost" ? "experiment" : `${one.event}${one.purpose ?? ""}`);
  const runs = [];
  for (const event of events.filter((one) => Object.hasOwn(TURNS, one.event) || kind(one) === "experiment")) {
    if (runs.length && kind(runs.at(-1)[0]) === kind(event)) runs.at(-1).push(event);
    else runs.push([event]);
  }
  return runs;
}

function transcript(events) {
  const briefing = events.find((one) => one.event === "briefing");
  const replies = new Set(events.filter((one) => one.event === "call").map((call) => call.reply));
  const turns = (run) => run.map((one) => guarded(() => TURNS[one.event](one, briefing, replies)));
  return [el("h4", "Transcript"), runsOf(events).map((run) => {
    if (!Object.hasOwn(TURNS, run[0].event)) return experiments(run);
    const isLong = run[0].event === "call" && run.length > 3;
    return isLong ? fold(`${run.length} calls: ${text(run[0].purpose)}`, () => turns(run)) : turns(run);
  })];
}

const experiments = (steps) => table([
  ["experiment", "number", (one) => text(one.step)],
  ["design", "label", (one) => (one.event === "lost" ? "lost" : text(one.design ?? one.proposal))],
  ["outcome", "label", (one) => text(one.outcome)],
  ["EIG", "number", (one) => nats(one.eig)],
  ["regret", "number", (one) => nats(one.regret)],
], steps);

const said = (kind, who, words) => el(`div.turn.${kind}`, el("div.soft", who), el("pre.words", text(words)));
const asked = (message) => said("prompt", text(message.role), message.content ?? message.tool_calls);

const TURNS = {
  // A model's first prompt repeats it.
  briefing: (one, _, replies) => (replies.size ? fold("Briefing", () => el("pre.words", text(one.text))) : said("prompt", "briefing", one.text)),
  refused: (one) => said("fault", `refused: ${text(one.proposal)}`, one.correction),
  finished: (one) => el("p.soft", `The agent stopped after ${text(one.step)} experiments.`),
  explanation: (one) => said("reply", `explanation, of ${text(one.words)} words`, one.text),
  typed: (one) => [said("prompt", "prompt", one.prompt), said("reply", "typed", one.text)],
  unanswered: (one) => [asked(one.message), said("fault", "no reply", one.reason)],
  end: (one) => one.traceback && said("fault", "traceback", one.traceback),
  tool: (one) => [
    said("reply", `uses ${text(one.name)}`, one.arguments),
    said(one.ok ? "prompt" : "fault", `from ${text(one.name)}`, one.value),
  ],
  // Only what is new in the prompt is shown, as only that is recorded.
  call: (one, _, replies) => [
    one.prompt.messages.filter((message) => message.role !== "assistant" || !replies.has(message.content)).map(asked),
    one.reasoning && fold("Hidden reasoning", () => el("pre.words", text(one.reasoning))),
    one.error
      ? said("fault", `${text(one.model)} refused`, one.error.message)
      : said("reply", [one.model, one.purpose, one.truncated && "cut off"].filter(Boolean).join(" · "),
          one.reply || one.refusal || one.tool_calls),
  ],
  checkpoint: (one, briefing) => {
    const error = one.error === null || one.error === undefined ? "" : `: error ${number(one.error)}`;
    const truth = (place) => (one.details ? "–" : text(briefing?.truths?.[place]));
    return fold(`Answers after ${text(one.step)} experiments${error}`, () => table([
      ["question", "label", (_, place) => text(briefing?.questions?.[place])],
      ["answer", "lines", (answer) => text(answer)],
      ["truth", "label", (_, place) => truth(place)],
      ["error", "number", (_, place) => number(one.errors?.[place])],
    ], listOf(one.answers)));
  },
};
