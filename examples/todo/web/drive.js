// Lets the example's test use the page as a person does. It takes the browser's path and the page's URL,
// reads commands, and prints each list that a tab shows, as the terminal client does.
import {createInterface} from 'node:readline';
import {chromium} from 'playwright-core';

const [executablePath, url] = process.argv.slice(2);
const browser = await chromium.launch({executablePath, args: ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1']});
const profile = await browser.newContext();
let page;

await profile.exposeBinding('show', (from, text) => from.page === page && process.stdout.write(text));

async function openTab() {
  page = await profile.newPage();
  page.on('pageerror', error => console.error(error));
  await page.goto(url);
  await page.evaluate(() => {
    const print = () => {
      const lines = [...document.querySelectorAll('ul li')].map(li =>
        `  page [${li.matches('.done') ? 'x' : ' '}] ${li.querySelector('button').textContent} "${li.querySelector('span').textContent}"\n`);
      show(`todos: ${lines.length}\n${lines.join('')}`);
    };
    new MutationObserver(print).observe(document.querySelector('ul'), {childList: true});
    print();
  });
}

await openTab();
for await (const line of createInterface({input: process.stdin})) {
  const [command, title] = line.split(/ (.*)/);
  if (command === 'tab') {
    await openTab();
  } else if (command === 'add') {
    await page.getByLabel('New todo').fill(title);
    await page.keyboard.press('Enter');
  } else if (command === 'quit') {
    break;
  } else {
    await page.locator('ul li', {hasText: title}).locator(`[name=${command}]`).click();
  }
}
await browser.close();
process.exit(0);
