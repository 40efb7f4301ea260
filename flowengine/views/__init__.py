"""What people look at: progress, reports and exports. All of it reads events only."""
