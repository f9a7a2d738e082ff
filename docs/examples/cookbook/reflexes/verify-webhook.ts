import { createHmac, timingSafeEqual } from 'node:crypto';
import { defineReflex } from 'reflexmq/reflex';

export default defineReflex({
  options: { type: 'object', properties: { secret: { type: 'string', minLength: 16 } }, required: ['secret'] },
  setup: ({ options }) => ({
    onMessage({ body, headers }) {
      const refusal = { reject: 'The signature is wrong', code: 'FORBIDDEN' };
      if (!(body instanceof Uint8Array)) return refusal;

      const given = Buffer.from(String(headers['http.x-hub-signature-256']));
      const wanted = Buffer.from(`sha256=${createHmac('sha256', options.secret).update(body).digest('hex')}`);
      if (given.length !== wanted.length || !timingSafeEqual(given, wanted)) return refusal;

      return { change: { body: JSON.parse(new TextDecoder().decode(body)) } };
    },
  }),
});
