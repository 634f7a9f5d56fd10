based_on: any-track
