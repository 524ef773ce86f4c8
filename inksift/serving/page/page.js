import { Review } from "./review.js";
import { NO_REPLY, call, element } from "./shared.js";

const CHECK = "Check it against the red box on the page.";
const TRUST = {
  likely: "This is probably right.",
  unsure: "This could well be wrong.",
  unknown: "This model does not say how sure it is.",
};

/** What both tabs have: a form with files, examples, a status and an error. */
class Tab {
  constructor(id) {
    this.root = document.getElementById(id);
    this.form = this.root.querySelector("form");
    this.form.onsubmit = (event) => (event.preventDefault(), this.submit());
    this.part("stop").onclick = () => this.stop();
    this.form.file.onchange = () => this.fileChosen();
    for (const button of this.root.querySelectorAll("[data-files]")) button.onclick = () => this.tryExample(button.dataset);
  }

  part(name) {
    return this.root.querySelector(`.${name}`);
  }

  fileChosen() {}

  fail(message) {
    if (/password/.test(message)) this.part("password").hidden = false;
    this.part("error").textContent = message;
    this.part("error").scrollIntoView({ block: "nearest" });
  }

  async submit() {
    if (!this.form.file.files.length) return this.fail("Choose a PDF or a picture first.");
    // A browser does not tell an upload whose file is gone from a server that is gone.
    for (const file of this.form.file.files) {
      const isThere = await file.slice(0, 1).arrayBuffer().then(() => true, () => false);
      if (!isThere) return this.fail(`${file.name} has been moved, changed or deleted. Choose it again.`);
    }
    this.start();
  }

  async tryExample({ files, question }) {
    const chosen = new DataTransfer();
    for (const name of files.split(" ")) chosen.items.add(new File([await (await fetch(`examples/${name}`)).blob()], name));
    this.form.file.files = chosen.files;
    if (question) this.form.question.value = question;
    this.fileChosen();
    this.start();
  }
}

/** The table is the server's, so it outlasts Stop and a reload. */
class TableTab extends Tab {
  constructor() {
    super("extract");
    this.form.order.onchange = () => this.follow(call(`table/order${this.query}`, { order: this.form.order.value }), true);
    this.form.schema.onchange = () => this.show(this.form.schema.value);
    this.part("download").onclick = (event) => {
      event.preventDefault();
      const link = element("a", { href: this.part("download").href, download: `${this.schema}.xlsx` });
      this.review.inTurn(async () => (await this.review.flush()) && link.click());
    };
    this.show(sessionStorage.schema ?? this.form.schema.value);
  }

  get query() {
    return `?schema=${this.schema}`;
  }

  /** Each kind of document has a table of its own, and each of the browser's tabs shows the one that it has chosen. */
  async show(schema) {
    if (this.review && !(await this.review.inTurn(() => this.review.flush()))) return (this.form.schema.value = this.schema);
    this.form.schema.value = sessionStorage.schema = this.schema = schema;
    this.review = new Review(this.part("review"), this.query);
    this.part("download").href = `table/workbook${this.query}`;
    const state = await this.follow(call(`table/state${this.query}`));
    if (state?.schemas.includes(schema)) this.form.order.value = state.order;
  }

  start() {
    this.part("error").textContent = "";
    this.part("status").textContent = "Starting";
    this.follow(call("table/files", new FormData(this.form)));
  }

  stop() {
    this.follow(call(`table/stop${this.query}`, {}));
  }

  /** Shows the state that `request` gives, and the next ones for as long as files are read. */
  async follow(request, reopens = false) {
    clearTimeout(this.timer);
    try {
      const state = await request;
      const [hasTable, others] = [state.schemas.includes(this.schema), state.schemas.filter((each) => each !== this.schema)];
      this.part("status").textContent = state.status;
      this.part("stop").hidden = !state.is_running;
      this.part("download").hidden = !hasTable;
      const title = (schema) => [...this.form.schema.options].find((each) => each.value === schema).text;
      const opener = (schema) => element("button", { type: "button", onclick: () => this.show(schema) }, title(schema));
      this.part("tables").replaceChildren(...(others.length ? ["You also have a table of ", ...others.map(opener)] : []));
      if (hasTable) await this.review.inTurn(() => this.review.update({ takesFocus: false, reopens }));
      const locked = this.review.documents.find((each) => /password/.test(each.error));
      if (locked && !state.is_running) this.fail(`${locked.error}. Enter it, and make the table again.`);
      clearTimeout(this.timer);
      if (state.is_running) this.timer = setTimeout(() => this.follow(call(`table/state${this.query}`)), 500);
      return state;
    } catch (error) {
      this.part("status").textContent = "";
      this.fail(error.message);
    }
  }
}

/** It has at most one run, and what an earlier run says is never shown. */
class AskTab extends Tab {
  constructor() {
    super("ask");
    this.run = new AbortController();
    this.previewing = new AbortController();
    this.form.password.onchange = () => this.loadPreview();
  }

  clear() {
    this.run.abort();
    this.run = new AbortController();
    for (const name of ["status", "error", "result"]) this.part(name).replaceChildren();
    this.part("stop").hidden = true;
    this.showPictures(this.preview ? [this.preview] : []);
    return this.run.signal;
  }

  stop() {
    this.clear();
    this.part("status").textContent = "Stopped.";
  }

  fileChosen() {
    this.preview = null;
    this.form.pages.value = this.form.password.value = "";
    this.part("password").hidden = true;
    this.clear();
    this.loadPreview();
  }

  async start() {
    const question = this.form.question.value;
    if (!question.trim()) return this.fail("Type a question first.");
    const signal = this.clear();
    this.part("stop").hidden = false;
    this.part("status").textContent = "Starting";
    let isOver = false;
    try {
      for await (const event of lines(await fetch("ask", { method: "POST", body: new FormData(this.form), signal }))) {
        if (signal.aborted) return;
        if (event.step) this.part("status").textContent = event.step;
        if (event.error) this.fail(event.error);
        if (event.result) showAnswer(this, question, event.result);
        isOver = Boolean(event.error || event.result);
      }
    } catch {
      isOver = false;
    }
    if (signal.aborted) return;
    if (!isOver) this.fail(NO_REPLY);
    this.part("status").textContent = "";
    this.part("stop").hidden = true;
  }

  async loadPreview() {
    this.previewing.abort();
    const { signal } = (this.previewing = new AbortController());
    if (!this.form.file.files.length) return;
    const body = new FormData();
    body.set("file", this.form.file.files[0]);
    body.set("password", this.form.password.value);
    const reply = await fetch("preview", { method: "POST", body, signal }).then((each) => each.json()).catch(() => null);
    if (signal.aborted || !reply) return;
    if (reply.error) return this.fail(reply.error);
    if (/password/.test(this.part("error").textContent)) this.part("error").textContent = "";
    this.preview = { title: this.form.file.files[0].name, text: `Page 1 of ${reply.pages}`, picture: reply.picture };
    if (!this.part("pictures").children.length) this.showPictures([this.preview]);
  }

  showPictures(pictures) {
    this.part("pictures").replaceChildren(...pictures.map(({ title, text, picture, legend = [], focus }) => element("figure", {},
      element("figcaption", {}, element("b", {}, title), text, ...legend.map(legendEntry)),
      element("button", { type: "button", title: "Enlarge", onclick: () => enlarge(picture, title, focus) },
        element("img", { src: picture, alt: title })))));
  }
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const parts = (rest + chunk.value).split("\n");
    rest = parts.pop();
    yield* parts.map((line) => JSON.parse(line));
  }
  if (rest) yield JSON.parse(rest);
}

function legendEntry([colour, meaning]) {
  const swatch = element("i", { className: "swatch" });
  swatch.style.background = `rgb(${colour.join(" ")} / 45%)`;
  return element("span", { className: "legend" }, swatch, meaning);
}

/** `focus` is the middle of the answer's box, as shares of the picture's width and height. */
async function enlarge(src, alt, focus = null) {
  const dialog = document.querySelector("dialog");
  const picture = Object.assign(dialog.querySelector("img"), { src, alt });
  await picture.decode();
  dialog.showModal();
  const [x, y] = focus ?? [0, 0];
  dialog.scrollTo(picture.offsetLeft + x * picture.width - dialog.clientWidth / 2, picture.offsetTop + y * picture.height - dialog.clientHeight / 2);
}

function showAnswer(tab, question, { answer, trust, confidence, page, pages_read, pictures }) {
  const read = pages_read.length ? `The model looked at page${pages_read.length > 1 ? "s" : ""} ${new Intl.ListFormat("en").format(pages_read.map(String))}.` : "Every page is blank.";
  const percent = confidence === null ? "" : ` Its confidence is ${Math.round(100 * confidence)}%.`;
  const paragraphs = trust in TRUST
    ? [answer, `${TRUST[trust]}${percent} ${pictures[0]?.focus ? CHECK : "Check it against the document."}`, `It is from page ${page}. ${read}`]
    : ["I could not find it", "It may still be in the document. Try the words that the page would use.", (answer ? `The model's guess, “${answer}”, is probably wrong.${percent} ` : "") + read];
  tab.part("result").replaceChildren(element("p", { className: "asked" }, question), ...paragraphs.map((text, at) => element("p", { className: ["answer", "trust", "aside"][at] }, text)));
  if (!pictures.length) return;
  tab.showPictures(pictures);
  const explain = () => ((tab.form.methods.checked = true), tab.submit());
  if (!tab.form.methods.checked) tab.part("result").append(element("button", { type: "button", className: "explain", onclick: explain }, "Show how the papers' methods see this page"));
}

new AskTab();
new TableTab();

const tabs = document.querySelectorAll("[role=tab]");
function showTab(id) {
  for (const each of tabs) {
    each.ariaSelected = each.getAttribute("aria-controls") === id;
    document.getElementById(each.getAttribute("aria-controls")).hidden = each.ariaSelected !== "true";
  }
  // So a reload comes back to it.
  sessionStorage.tab = id;
}
for (const each of tabs) each.onclick = () => showTab(each.getAttribute("aria-controls"));
showTab(sessionStorage.tab ?? "ask");
