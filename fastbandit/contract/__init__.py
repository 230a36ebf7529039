"""What every algorithm meets: the base class, `play`, procedures and guarantees."""
