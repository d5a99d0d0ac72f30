# A colleague's job, which only the card's used memory shows.
name: hidden-neighbour
base: rx7900xtx
neighbour: {cards: [0, 1], memory: 2 GiB, wander: 200 MiB, listed: nowhere}
