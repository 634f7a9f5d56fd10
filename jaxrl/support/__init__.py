"""What any program needs: errors, files, progress, settings and statistics."""
