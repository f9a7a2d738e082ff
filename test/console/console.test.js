// One file runs all of these, so that they share a browser.
import { actions } from './actions.js';
import { arrival } from './arrival.js';
import { jobs } from './jobs.js';
import { lists } from './lists.js';
import { outages } from './outages.js';
import { pages } from './pages.js';
import { rooms } from './rooms.js';
import { useConsole } from './support.js';

describe('the console', () => {
  useConsole();
  describe('on a first visit', arrival);
  describe('on each page', pages);
  describe('when it acts', actions);
  describe('with much to show', lists);
  describe('with rooms', rooms);
  describe('with jobs', jobs);
  describe('when it has not heard from the server', outages);
});
