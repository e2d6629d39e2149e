"""One module for each tab, with its `VIEWS` and `ACTIONS`. Check and Play also `build` Gradio components."""
