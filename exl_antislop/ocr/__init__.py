"""Reading OCR results, and grouping their lines into bubbles."""
