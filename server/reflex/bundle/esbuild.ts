import type { BuildOptions, BuildResult } from 'esbuild';

let restarts = 0;

/** esbuild's `build`, which on its own fails for good once its child process has died. */
export async function buildOrRestart(options: BuildOptions): Promise<BuildResult> {
  // Not at the top, since a server without reflexes never builds.
  const { build, stop } = await import('esbuild');
  const seen = restarts;
  try {
    return await build(options);
  } catch (error) {
    if (!/The service (was stopped|is no longer running)/.test(String(error))) throw error;
    // Builds that fail together restart it once: a second stop would strand the first one's retry.
    if (seen === restarts) {
      restarts++;
      await stop();
    }
    return build(options);
  }
}
