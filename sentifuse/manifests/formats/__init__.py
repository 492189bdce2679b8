"""Reading and writing outside formats: tables, feature pickles, and OpenFace's and py-feat's output."""
