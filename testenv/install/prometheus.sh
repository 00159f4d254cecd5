# Only promtool is needed, which conda-forge's build lacks. Debian's package is
# unpacked, because to install it would start a server. Later releases split it.
fetch() { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; }
fetch || { $([ "$(id -u)" = 0 ] || echo sudo) apt-get update -qq && fetch; }
dpkg-deb --fsys-tarfile ./*.deb | tar -x --strip-components=3 ./usr/bin/promtool
rm ./*.deb
