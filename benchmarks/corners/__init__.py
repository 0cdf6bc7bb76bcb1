"""Times each public function and command against its closest equivalent, on synthetic data."""
