debian chromium fonts-dejavu-core
ln -s "$(command -v chromium)" chromium
