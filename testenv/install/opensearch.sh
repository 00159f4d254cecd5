conda opensearch=3.5.0
