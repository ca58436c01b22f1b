"""Tables, figures and the HTML report. Imports no torch."""
