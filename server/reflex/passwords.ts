import { randomBytes, scrypt, timingSafeEqual } from 'node:crypto';

/** 2^15 rounds of 8 blocks, three times over: one of OWASP's equivalent settings, at 32 MiB. */
const COST = 15;

function derive(password: string, cost: number, salt: Buffer): Promise<Buffer> {
  const settings = { N: 2 ** cost, r: 8, p: 3, maxmem: 512 * 1024 * 1024 };
  return new Promise((resolve, reject) => {
    scrypt(password.normalize('NFC'), salt, 32, settings, (error, key) => (error ? reject(error) : resolve(key)));
  });
}

/** It has no `$`, which a config file would take for a variable. */
export async function hashPassword(password: string): Promise<string> {
  const salt = randomBytes(16);
  return ['scrypt', COST, salt.toString('base64url'), (await derive(password, COST, salt)).toString('base64url')].join(
    ':',
  );
}

/** Without a hash it does the same work and says no, so that timing does not tell which users exist. */
export async function checkPassword(password: string, hash = `scrypt:${COST}:none:`): Promise<boolean> {
  const [, cost, salt, expected] = hash.split(':') as [string, string, string, string];
  const key = await derive(password, Number(cost), Buffer.from(salt, 'base64url'));
  const wanted = Buffer.from(expected, 'base64url');
  return wanted.length === key.length && timingSafeEqual(wanted, key);
}
