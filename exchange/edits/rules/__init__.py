"""Each rule compares the streams before and after an edit, and words one kind of consequence."""
