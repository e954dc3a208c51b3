"""Line charts as SVG, for the ward board, the replay report and the study's figures."""
