"""One target among several parameters: the integral curve of v on which estimation is hardest."""
