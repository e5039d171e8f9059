"""Using a trained run: labelling images, and exporting its model."""
