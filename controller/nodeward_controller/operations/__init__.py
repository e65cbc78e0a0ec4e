"""What people and automation ask for, as stored steps that resume after a crash."""
