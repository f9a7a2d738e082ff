import { useEffect, useRef } from 'preact/hooks';
import uPlot from 'uplot';
import { clock } from './format.js';
import type { Point } from './history.js';
import { useWatched } from './hooks.js';
import { Card, type Tone } from './parts.js';

const HEIGHT = 170;
const MIN_SECONDS = 30;
const dark = matchMedia('(prefers-color-scheme: dark)');

interface ChartProps {
  title: string;
  history: readonly Point[];
  lines: [label: string, tone: Tone, value: (point: Point) => number | undefined][];
  format: (value: number) => string;
}

function timeRange({ data: [times] }: uPlot): [number, number] {
  const last = times[times.length - 1] ?? Date.now() / 1000;
  return [Math.min(times[0] ?? last, last - MIN_SECONDS), last];
}

function lonePoints({ data }: uPlot, line: number): number[] {
  const has = (index: number) => typeof data[line]![index] === 'number';
  return [...data[0].keys()].filter((index) => has(index) && !has(index - 1) && !has(index + 1));
}

export function Chart({ title, history, lines, format }: ChartProps) {
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const isDark = useWatched(dark, 'change', () => dark.matches);

  useEffect(() => {
    const element = box.current!;
    const style = getComputedStyle(element);
    const colour = (name: string) => style.getPropertyValue(`--${name}`);
    const axis = { stroke: colour('quiet'), font: `11px ${style.fontFamily}`, ticks: { show: false } };
    const options: uPlot.Options = {
      width: element.clientWidth,
      height: HEIGHT,
      padding: [10, 28, 0, 0],
      legend: { show: false },
      cursor: { show: false },
      scales: {
        x: { range: timeRange },
        y: { range: (_, _least, most) => [0, Math.max(most * 1.15, 1)] },
      },
      axes: [
        {
          ...axis,
          size: 30,
          gap: 10,
          space: 80,
          grid: { show: false },
          values: (_, times) => times.map((at) => clock(at * 1000)),
        },
        { ...axis, size: 54, grid: { stroke: colour('line'), width: 1 }, values: (_, values) => values.map(format) },
      ],
      series: [
        {},
        ...lines.map(([, tone]) => ({
          stroke: colour(tone),
          fill: `${colour(tone)}14`,
          width: 2,
          // A value between two gaps has no line to be on.
          points: { show: false, size: 4, fill: colour(tone), filter: lonePoints },
        })),
      ],
    };
    const made = (plot.current = new uPlot(options, undefined, element));
    const resizes = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizes.observe(element);
    return () => {
      resizes.disconnect();
      made.destroy();
    };
  }, [isDark]);

  useEffect(() => {
    const values = lines.map(([, , value]) => history.map((point) => value(point) ?? null));
    plot.current!.setData([history.map(({ at }) => at), ...values]);
  }, [history, isDark]);

  const latest = history.at(-1);
  return (
    <Card title={title}>
      <ul class="legend">
        {lines.map(([label, tone, value]) => {
          const now = latest && value(latest);
          return (
            <li class={tone}>
              {label} <b>{now === undefined ? '–' : format(now)}</b>
            </li>
          );
        })}
      </ul>
      <div ref={box} class="chart" aria-hidden="true" />
    </Card>
  );
}
