import { refused } from '../support/rig.js';
import { usePolicyRig } from './policy-rig.js';

describe('access: options', () => {
  const rig = usePolicyRig('access');

  it('says that a password must be a hash', () =>
    refused(rig.start({ users: { ann: { password: 'plain' } } }), 'INVALID_CONFIG', /hash-password/));
});
