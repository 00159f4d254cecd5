debian kcat
ln -s "$(command -v kcat)" kcat
