// Opens the scratch project's pages in Chromium, and checks what a reader would see.
// Usage: node pages.mjs CHROMIUM FOLDER. It leaves a screenshot beside each page.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {{left: number, right: number, top: number, bottom: number, x: number, y: number}} Box */

const [executablePath, folder] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
// Without the page's own policy, so that it is the escaping that is tried.
const context = await browser.newContext({ bypassCSP: true, viewport: { width: 980, height: 600 } });

/** @param {string} test @returns {Promise<Page>} */
async function open(test) {
  const name = readdirSync(folder).find((name) => name.startsWith(`shop-${test}-`) && name.endsWith(".html"));
  assert.ok(name, `no page for ${test}`);
  const page = await context.newPage();
  const url = pathToFileURL(join(folder, name)).href;
  /** @type {string[]} */
  const requests = [];
  page.on("request", (request) => requests.push(request.url()));
  await page.goto(url);
  assert.deepEqual(requests, [url], "the page needs nothing else");
  await page.screenshot({ path: join(folder, `${test}.png`), fullPage: true });
  return page;
}

/** The shape's own box, without its stroke. @param {Page} page @param {string} selector @returns {Promise<Box>} */
function box(page, selector) {
  return page.locator(selector).first().evaluate((element) => {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    return { left, right, top, bottom, x: (left + right) / 2, y: (top + bottom) / 2 };
  });
}

/** @param {number} a @param {number} b @param {string} claim */
function near(a, b, claim) {
  assert.ok(Math.abs(a - b) < 8, `${claim}: ${a} is not near ${b}`);
}

try {
  const racy = await open("racy");
  assert.match(await racy.innerText("h1"), /^leak a task outlives "server"/);
  assert.deepEqual(await racy.locator(".lane").allInnerTexts(), ["task 2", "task 1", "task 3", "task 4"]);
  const [survivor, culprit] = [await box(racy, ".run .survivor"), await box(racy, ".lane.fault")];
  near(survivor.x, culprit.x, "the survivor is in its lane");
  near(survivor.top, (await box(racy, "li:has-text('returns; task 4 alive')")).y, "from its server's return");
  near(survivor.bottom, (await box(racy, ".is-last")).y, "to the end of the run");
  near((await box(racy, ".run .spawn.fault")).right, culprit.x, "its spawn leads to it");
  near((await box(racy, ".run .stop")).y, (await box(racy, ".is-stop")).y, "the stop is in its row");
  const message = await box(racy, ".run .send");
  near(message.left, (await box(racy, ".lane:text('task 2')")).x, "the message leaves the client");
  near(message.right, (await box(racy, ".lane:text('task 1')")).x, "and reaches the server");

  const [fails, passes] = [await box(racy, ".sides .fails"), await box(racy, ".sides .passes")];
  assert.ok(fails.right <= passes.left && fails.top === passes.top, "the two runs are side by side");
  assert.match(await racy.innerText("dl"), /^because/);
  const [before, after] = [".fails", ".passes"].map((side) => racy.locator(`${side} .decides`).allInnerTexts());
  assert.ok((await before).length > 0 && String(await before) !== String(await after), "each marks its own order");

  const stalled = await open("stalled");
  const stall = await box(stalled, ".run rect.stall");
  near(stall.x, (await box(stalled, ".lane.fault")).x, "the stall is in its task's lane");
  near(stall.top + 7, (await box(stalled, ".is-stall")).y, "and starts in its row");

  const hostile = await open("hostile");
  assert.equal(await hostile.locator("script, img, [onerror]").count(), 0);
  assert.match(await hostile.title(), /^panic: .*<\/title>/);
  const label = /<script>document\.title=.*\]\]>&amp;/;
  for (const selector of ["h1", "dl", "header b >> nth=-1", ".is-note"]) {
    assert.match(await hostile.textContent(selector), label, selector);
  }
  // Only the text report wraps long labels.
  assert.match(await hostile.textContent("pre"), new RegExp(label, "s"));
  assert.ok(await hostile.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "long labels fit");
  console.log("3 pages look right in Chromium");
} finally {
  await browser.close();
}
