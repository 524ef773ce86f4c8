// Whatever comes from a document or a model goes in as text, never as HTML.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const CHECK = "Check it against the red box on the page.";
const TRUST = {
  likely: "This is probably right.",
  unsure: "This could well be wrong.",
  unknown: "This model does not say how sure it is.",
};

/** One tab. It has at most one run, and what an earlier run says is never shown. */
class Tab {
  constructor(id, show) {
    this.route = id;
    this.show = show;
    this.root = document.getElementById(id);
    this.form = this.root.querySelector("form");
    this.run = new AbortController();
    this.form.onsubmit = (event) => (event.preventDefault(), this.start());
    this.part("stop").onclick = () => (this.clear(), (this.part("status").textContent = "Stopped."));
    this.form.file.onchange = () => this.fileChosen();
    for (const button of this.root.querySelectorAll("[data-files]")) button.onclick = () => this.tryExample(button.dataset);
  }

  part(name) {
    return this.root.querySelector(`.${name}`);
  }

  clear() {
    this.run.abort();
    this.run = new AbortController();
    for (const name of ["status", "error", "result"]) this.part(name).replaceChildren();
    this.part("stop").hidden = true;
    return this.run.signal;
  }

  fileChosen() {
    this.clear();
  }

  fail(message) {
    this.part("error").textContent = message;
    this.part("error").scrollIntoView({ block: "nearest" });
  }

  async tryExample({ files, question }) {
    const chosen = new DataTransfer();
    for (const name of files.split(" ")) chosen.items.add(new File([await (await fetch(`examples/${name}`)).blob()], name));
    this.form.file.files = chosen.files;
    if (question) this.form.question.value = question;
    this.fileChosen();
    this.start();
  }

  async start() {
    const signal = this.clear();
    if (!this.form.file.files.length) return this.fail("Choose a PDF or a picture first.");
    this.part("stop").hidden = false;
    this.part("status").textContent = "Starting";
    let file = "", isOver = false;
    try {
      for await (const event of lines(await fetch(this.route, { method: "POST", body: new FormData(this.form), signal }))) {
        if (signal.aborted) return;
        if (event.file) file = `${event.file}. `;
        if (event.step) this.part("status").textContent = file + event.step;
        if (event.error) this.fail(event.error);
        if (event.result) this.show(this, event.result);
        isOver = Boolean(event.error || event.result);
      }
      if (!isOver) throw new Error("it ended early");
    } catch (error) {
      if (signal.aborted) return;
      this.fail(`No answer came from inksift: ${error.message}`);
    }
    this.part("status").textContent = "";
    this.part("stop").hidden = true;
  }
}

class AskTab extends Tab {
  constructor() {
    super("ask", showAnswer);
    this.previewing = new AbortController();
    // An answer belongs to the question that it was given for.
    this.form.question.oninput = this.form.pages.oninput = () => this.clear();
    this.form.password.onchange = () => this.loadPreview();
  }

  clear() {
    this.showPictures(this.preview ? [this.preview] : []);
    return super.clear();
  }

  fileChosen() {
    this.preview = null;
    this.form.pages.value = this.form.password.value = "";
    this.part("password").hidden = true;
    this.clear();
    this.loadPreview();
  }

  fail(message) {
    if (/password/.test(message)) this.part("password").hidden = false;
    super.fail(message);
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
    this.part("pictures").replaceChildren(...pictures.map(({ title, text, picture }) => element("figure", {},
      element("figcaption", {}, element("b", {}, title), text),
      element("button", { type: "button", title: "Enlarge", onclick: () => enlarge(picture, title) },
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

function enlarge(src, alt) {
  Object.assign(document.querySelector("dialog img"), { src, alt });
  document.querySelector("dialog").showModal();
}

function showAnswer(tab, { answer, trust, page, pages_read, pictures }) {
  const read = pages_read.length ? `Pages read: ${pages_read.join(", ")}.` : "Every page is blank.";
  const paragraphs = trust in TRUST
    ? [answer, `${TRUST[trust]} ${pictures.length ? CHECK : "Check it against the document."}`, `It is from page ${page}. ${read}`]
    : ["Not found", "The document does not seem to say.", (answer ? `The model's guess, “${answer}”, is probably wrong. ` : "") + read];
  tab.part("result").replaceChildren(...paragraphs.map((text, at) => element("p", { className: ["answer", "trust", "aside"][at] }, text)));
  if (pictures.length) tab.showPictures(pictures);
}

function showTable(tab, { columns, rows, workbook }) {
  const cell = ({ text, doubts }) => element("td", { className: doubts.length ? "flagged" : "" }, text, element("small", {}, doubts.join("; ")));
  const body = rows.map(({ file, error, cells }) => element("tr", {}, element("th", {}, file),
    ...(error ? [element("td", { className: "error", colSpan: columns.length }, error)] : cells.map(cell))));
  const head = element("tr", {}, ...["file", ...columns].map((name) => element("th", {}, name)));
  const href = `data:application/vnd.openxmlformats-officedocument.spreadsheetml.sheet;base64,${workbook}`;
  tab.part("result").replaceChildren(
    element("p", {}, "Check the yellow cells against their documents. The others can be wrong too, but less often."),
    element("div", { className: "scrolling" }, element("table", {}, head, ...body)),
    element("p", {}, element("a", { className: "download", download: "table.xlsx", href }, "Download for Excel")));
}

new AskTab();
new Tab("extract", showTable);

const tabs = document.querySelectorAll("[role=tab]");
for (const chosen of tabs) {
  chosen.onclick = () => tabs.forEach((each) => {
    each.ariaSelected = each === chosen;
    document.getElementById(each.getAttribute("aria-controls")).hidden = each !== chosen;
  });
}
