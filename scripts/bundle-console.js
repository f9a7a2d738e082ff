// Follows tsc. Bundles the console's page into dist/console/, with the licences of the packages that it holds.
import { copyFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { build } from 'esbuild';

const [source, compiled, outdir] = ['server/console/page', 'dist/server/console/page', 'dist/console'];

const { metafile } = await build({
  entryPoints: [`${compiled}/main.js`, `${source}/style.css`].map((file) => ({ in: file, out: 'console' })),
  outdir,
  bundle: true,
  minify: true,
  target: 'es2022',
  metafile: true,
  logLevel: 'warning',
  banner: { js: '/*! Holds other software: see licences.txt */' },
});
for (const file of ['index.html', 'icon.svg']) copyFileSync(`${source}/${file}`, `${outdir}/${file}`);

const packages = Object.keys(metafile.inputs).flatMap((file) => /^.*node_modules\/[^/]+/.exec(file) ?? []);
const notices = [...new Set(packages)].map((folder) => {
  const licence = readdirSync(folder).find((name) => /^licen[cs]e/i.test(name));
  return `${folder.split('/').at(-1)}\n\n${readFileSync(`${folder}/${licence}`, 'utf8')}`;
});
writeFileSync(`${outdir}/licences.txt`, notices.join('\n\n'));
// They import packages that are not installed with the server.
rmSync(compiled, { recursive: true });
