conda prometheus=2.34.0
