"""All that needs torch in a rank. It is imported only once a tensor or a torch model appears."""
