import { build, stop, type BuildOptions, type BuildResult } from 'esbuild';

let restarts = 0;

/** esbuild's `build`, which on its own fails for good once its child process has died. */
export async function buildOrRestart(options: BuildOptions): Promise<BuildResult> {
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
