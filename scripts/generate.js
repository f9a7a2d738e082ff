// Writes the files that derive from the configuration's definition: npx tsc && node scripts/generate.js
import { writeFile } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';
import { format, resolveConfig } from 'prettier';
import { limitTable } from '../dist/server/config/limits.js';
import { fittedLimits } from '../dist/server/config/machine-limits.js';
import { reflexesSchema, serverSchema } from '../dist/server/config/schemas.js';

/** Editors see a file before substitution, when any value that is not text may still be a variable. */
function allowVariables(schema) {
  const { description, default: fallback, properties, items, ...rest } = schema;
  if (schema.enum || schema.type === 'integer' || schema.type === 'boolean') {
    return { description, default: fallback, anyOf: [rest, { type: 'string', pattern: '\\$\\{.+\\}' }] };
  }
  const members = properties && Object.entries(properties).map(([key, member]) => [key, allowVariables(member)]);
  return { ...schema, properties: members && Object.fromEntries(members), items: items && allowVariables(items) };
}

function schemaFile(title, schema) {
  const $schema = 'http://json-schema.org/draft-07/schema#';
  return JSON.stringify({ $schema, title, allowComments: true, allowTrailingCommas: true, ...allowVariables(schema) });
}

const units = {
  Bytes: Object.entries({ GiB: 2 ** 30, MiB: 2 ** 20, KiB: 2 ** 10 }),
  Ms: Object.entries({ d: 86_400_000, min: 60_000, s: 1000 }),
};

function limitRow([name, [value, meaning]]) {
  const unit = units[/(Bytes|Ms)$/.exec(name)?.[0]]?.find(([, size]) => value % size === 0);
  const amount = unit ? `${value / unit[1]} ${unit[0]}` : value.toLocaleString('en-US');
  return `| \`${name}\` | ${amount}${fittedLimits.includes(name) ? ' †' : ''} | ${meaning} |`;
}

/** The page's sections, each by the limit that it begins with. */
const sections = {
  bodyBytes: 'Message and schema sizes',
  connections: 'Clients',
  frameBytes: 'Network buffers',
  queueMessages: 'Queues',
  residentBytes: 'Memory',
  roomBytes: 'Rooms',
  resultMs: 'Jobs and requests',
  requestGraceMs: 'Absent receivers',
  deadLetterMs: 'Dead letters',
};

function sectionStart(name) {
  if (!(name in sections)) return '';
  return `\n## ${sections[name]}\n\n| Limit | Default | What it limits, and what happens at the limit |\n|---|---|---|\n`;
}

const limitsPage = `<!-- Written by scripts/generate.js from server/config/limits.ts. -->

# Limits

Every queue, buffer and table in the server has a limit, so that one client cannot use up its memory or disk. The defaults
suit most servers. When the server refuses something because of a limit, the [error](errors.md) usually names it.

To change a limit, set it under \`limits\` in [server.json](configuration.md) and restart the server. This allows bodies of
only 1 MiB, and keeps the results of jobs for three days:

\`\`\`json
{ "limits": { "bodyBytes": 1048576, "resultMs": 259200000 } }
\`\`\`

Each value is a whole number of bytes, milliseconds or items. There is no value that means "unlimited".

A default that is marked † is the most that it can be. Unless you set that limit, the server
[lowers it to fit the machine](../guides/operating.md#memory). In a [cluster](../guides/cluster.md#limits), the limits on messages,
results, sessions and rooms apply to each partition, and \`storeBytes\` is 8 GiB by default.
${Object.entries(limitTable)
  .map((limit) => sectionStart(limit[0]) + limitRow(limit))
  .join('\n')}
`;

/** The text that each generated file should have, by its path. */
export async function generate() {
  const drafts = {
    '../config/server.schema.json': schemaFile('ReflexMQ server.json', serverSchema),
    '../config/reflexes.schema.json': schemaFile('ReflexMQ reflexes.json', reflexesSchema),
    '../docs/reference/limits.md': limitsPage,
  };
  const files = new Map();
  for (const [path, draft] of Object.entries(drafts)) {
    const filepath = fileURLToPath(new URL(path, import.meta.url));
    files.set(filepath, await format(draft, { ...(await resolveConfig(filepath)), filepath }));
  }
  return files;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  for (const [file, text] of await generate()) await writeFile(file, text);
}
