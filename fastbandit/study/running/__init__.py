"""From a study file or a call to the trials that workers play."""
