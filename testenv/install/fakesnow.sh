pypi 'fakesnow[server]==0.12.1'
