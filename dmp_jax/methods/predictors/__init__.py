"""Models that predict from whichever values a case holds, behind one interface, and their blend."""
