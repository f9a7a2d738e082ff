FROM node:26-slim
WORKDIR /app
# The tarball is there if ReflexMQ was installed from one.
COPY package.json package-lock.json reflexmq-*.tgz ./
RUN npm ci --omit=dev && install -d -o node -g node /data
# Add the folders of your workers and route modules here.
COPY config config
COPY reflexes reflexes

USER node
VOLUME /data
EXPOSE 7600
# With "tls" the port speaks only HTTPS, and its certificate is not made out to 127.0.0.1.
HEALTHCHECK CMD ["env", "NODE_TLS_REJECT_UNAUTHORIZED=0", "node", "--no-warnings", "-e", "const ask = (scheme) => fetch(scheme + '://127.0.0.1:7600/healthz'); ask('http').catch(() => ask('https')).then(({ ok }) => process.exit(ok ? 0 : 1))"]
CMD ["node", "node_modules/.bin/reflexmq", "serve", "--host", "0.0.0.0", "--data", "/data"]
