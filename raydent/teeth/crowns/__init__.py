"""From one tooth's triangles to the points that the pose networks see."""
