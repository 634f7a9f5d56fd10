# A wide window tells the small training maps apart, and so misleads on new ones.
view_size: 7
