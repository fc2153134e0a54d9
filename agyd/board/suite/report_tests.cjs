// Node loads this file before each program that a board's gate starts, because NODE_OPTIONS names it.
// If the program is a test runner, it is made to write a report in Jest's format beside this file as well.
// Other programs are left alone.
'use strict';
const fs = require('fs');
const path = require('path');

const report = path.join(__dirname, `node-${process.pid}.json`);
const program = path.basename(process.argv[1] || '').replace(/\.[cm]?js$/, '');
const valuesOf = (option, args) => args.filter((arg) => arg === option || arg.startsWith(`${option}=`));

// The tests get the user's own NODE_OPTIONS, so a runner that one of them starts writes no report.
function leaveEnvironment() {
  const options = process.env.NODE_OPTIONS || '';
  process.env.NODE_OPTIONS = options.replace(/ ?--require "[^"]*report_tests\.cjs"/g, '');
}

function addArguments(...added) {
  const end = process.argv.indexOf('--');
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...added);
}

// Node has read its own options by now, so `node --test` is started again with one more reporter.
function runAgainWithReporter() {
  const given = [...process.env.NODE_OPTIONS.split(' '), ...process.execArgv];
  const usual = parseInt(process.versions.node, 10) >= 23 ? 'spec' : 'tap';
  const options = [
    ...(valuesOf('--test-reporter', given).length ? [] : [`--test-reporter=${usual}`]),
    ...(valuesOf('--test-reporter-destination', given).length ? [] : ['--test-reporter-destination=stdout']),
    `--test-reporter=${__filename}`,
    `--test-reporter-destination=${report}`,
  ];
  const args = [...process.execArgv, ...options, ...process.argv.slice(1)];
  const { status } = require('child_process').spawnSync(process.execPath, args, { stdio: 'inherit' });
  process.exit(status === null ? 1 : status);
}

// Mocha takes only one reporter, so its events are overheard.
function listenToMocha() {
  const { Runner } = require(path.join(fs.realpathSync(process.argv[1]), '..', '..'));
  const { emit } = Runner.prototype;
  const statuses = { pass: 'passed', fail: 'failed', pending: 'skipped' };
  const testResults = [];
  Runner.prototype.emit = function (event, test, ...rest) {
    if (statuses[event]) {
      const ancestorTitles = test.titlePath ? test.titlePath().slice(0, -1) : [];
      const result = { title: test.title, status: statuses[event], ancestorTitles };
      testResults.push({ name: test.file || '', assertionResults: [result] });
    }
    if (event === 'end') fs.writeFileSync(report, JSON.stringify({ testResults }));
    return emit.call(this, event, test, ...rest);
  };
}

// This is the reporter for `node --test`.
module.exports = async function* (events) {
  const testResults = [];
  const titles = [];
  for await (const { type, data } of events) {
    if (type === 'test:start') titles[data.nesting] = data.name;
    const hasEnded = type === 'test:pass' || type === 'test:fail';
    if (!hasEnded || data.details.type === 'suite') continue;
    const name = (data.file || '').replace(/^file:\/\//, '');
    const status = data.skip || data.todo ? 'skipped' : type === 'test:pass' ? 'passed' : 'failed';
    // A file that has no tests of its own counts as one test, which is named for the file.
    const isWholeFile = name === path.resolve(data.name);
    const title = isWholeFile ? path.basename(name) : data.name;
    testResults.push({ name, assertionResults: [{ title, status, ancestorTitles: titles.slice(0, data.nesting) }] });
  }
  yield JSON.stringify({ testResults });
};

if (!/report_tests\.cjs/.test(process.env.NODE_OPTIONS || '')) {
  // Node has loaded this file as the reporter.
} else if (process.execArgv.includes('--test')) {
  leaveEnvironment();
  if (process.allowedNodeEnvironmentFlags.has('--test-reporter')) runAgainWithReporter();
} else if (program === 'mocha' || program === '_mocha') {
  leaveEnvironment();
  try {
    listenToMocha();
  } catch {} // It is some other program of that name, so only its totals can be read.
} else if (program === 'jest' || program === 'vitest') {
  leaveEnvironment();
  if (!process.argv.some((arg) => /^--(json|outputFile)/.test(arg))) {
    const usual = valuesOf('--reporter', process.argv).length ? [] : ['--reporter=default'];
    if (program === 'jest') {
      // Jest reads its arguments at once. It may then run the tests in this process, and they must not see ours.
      const given = [...process.argv];
      addArguments('--json', `--outputFile=${report}`);
      setImmediate(() => (process.argv = given));
    } else {
      addArguments(...usual, '--reporter=json', `--outputFile.json=${report}`);
    }
  }
}
