# The Debian release pins the major version.
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || debian postgresql
ln -s "$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)" bin
