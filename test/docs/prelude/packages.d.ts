// Packages that samples import and that ReflexMQ does not depend on. Their use goes unchecked.
declare module '@opentelemetry/api';
declare module 'react';
