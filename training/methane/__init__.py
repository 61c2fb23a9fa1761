"""The methane paper's F-OE method (factor analysis, then ordinal encoding), and the site's clean air for `level`."""
