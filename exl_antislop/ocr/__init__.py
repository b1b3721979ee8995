"""Reading OCR results and page images, and grouping their lines into bubbles."""
