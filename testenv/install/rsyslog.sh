debian rsyslog rsyslog-gnutls
ln -s /usr/sbin/rsyslogd rsyslogd
